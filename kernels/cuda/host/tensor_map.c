#include "kernels/cuda/host/tensor_map.h"

static CUtensorMapDataType unsigned_of(uint32_t size) {
    return size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : size == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                       : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUresult encode_map(CUtensorMap *map, const struct operand_layout *layout, uint32_t length, uint32_t lines,
                    struct box box) {
    const cuuint64_t sizes[] = {length, lines, layout->matrix_count};
    const cuuint64_t pitches[] = {layout->pitch, layout->matrix_pitch};
    const cuuint32_t box_sizes[] = {box.length, box.lines, 1}, element_strides[] = {1, 1, 1};
    uint32_t line = box.length * box.element_size;
    CUtensorMapSwizzle swizzle = line == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                 : line == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                              : CU_TENSOR_MAP_SWIZZLE_32B;
    CUtensorMapDataType element =
        box.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : unsigned_of(box.element_size);
    return driver.cuTensorMapEncodeTiled(map, element, 3, layout->data, sizes, pitches, box_sizes,
                                         element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
