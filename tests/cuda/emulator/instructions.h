// Stand-ins for inline PTX. compile.py turns `cvt.rn.f16.f32 %0, %1` into a call of the function here whose
// name is the longest that fits, such as ptx_cvt_rn_f16_f32(opcode, output, input). An address in brackets
// becomes a number, a list in braces a Vector, and `_` nothing.
#pragma once

#include "tests/cuda/emulator/builtins.h"

namespace emulator {

using Opcode = const char *;

template <int COUNT> struct Vector {
    void *at[COUNT];
    size_t size; // of each

    void read(const void *from) const {
        for (int i = 0; i < COUNT; i++)
            memcpy(at[i], static_cast<const char *>(from) + i * size, size);
    }
    void write(void *to) const {
        for (int i = 0; i < COUNT; i++)
            memcpy(static_cast<char *>(to) + i * size, at[i], size);
    }
};

template <class T, class... Others> Vector<1 + sizeof...(Others)> vector(T &&first, Others &&...others) {
    return {{(void *)&first, (void *)&others...}, sizeof first};
}
template <int COUNT> Vector<COUNT> vector(Vector<COUNT> &&already) {
    return already;
}

inline bool has(Opcode opcode, const char *word) {
    return strstr(opcode, word);
}

inline void *memory(Opcode opcode, uint64_t address, size_t size) {
    if (has(opcode, ".shared"))
        return shared_at(address, size, size);
    if (address % size)
        emulator_fail("%s at %#lx is not aligned", opcode, address);
    return reinterpret_cast<void *>(address);
}

inline uint32_t in_rank(uint32_t address, uint32_t rank) {
    return address % (1 << RANK_SHIFT) | rank << RANK_SHIFT;
}

// clang-format off
inline uint32_t special_laneid() { return self->lane; }
inline uint32_t special_cluster_ctarank() { return self->rank; }
inline uint32_t special_cluster_nctarank() { return self->launch->cluster; }

template <class... Operands> void ptx_fence(Opcode, Operands...) {}
template <class... Operands> void ptx_prefetch(Opcode, Operands...) {}
template <class... Operands> void ptx_cp_async_bulk_prefetch(Opcode, Operands...) {}
inline void ptx_createpolicy(Opcode, uint64_t &policy) { policy = 0; }
inline void ptx_griddepcontrol(Opcode) {}
inline void ptx_setmaxnreg(Opcode, int) { __syncwarp(); }

template <class To, class From> void ptx_mov(Opcode, To &to, From from) { to = bits<To>(from); }
inline void ptx_mov(Opcode, float &to, Vector<2> halves) { halves.write(&to); }
inline void ptx_setp_ne(Opcode, bool &is, uint64_t x, uint64_t y) { is = x != y; }
inline void ptx_setp_eq(Opcode, bool &is, uint64_t x, uint64_t y) { is = x == y; }
template <class To, class X, class Y> void ptx_selp(Opcode, To &to, X x, Y y, bool is) { to = is ? x : y; }
inline void ptx_elect(Opcode, bool &is, uint32_t mask) {
    __syncwarp(mask);
    is = self->lane == __builtin_ctz(mask);
}

inline void ptx_cvt_f32_f16(Opcode, float &to, uint16_t x) { to = bits<_Float16>(x); }
inline void ptx_cvt_rn_f16_f32(Opcode, uint16_t &to, float x) { to = x != x ? 0x7fff : bits<uint16_t>(_Float16(x)); }
inline void ptx_cvt_rn_bf16_f32(Opcode, uint16_t &to, float x) {
    uint32_t word = bits<uint32_t>(x);
    to = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}
inline void ptx_cvt_rn_f16x2_f32(Opcode, uint32_t &to, float high, float low) {
    to = bits<uint16_t>(_Float16(high)) << 16 | bits<uint16_t>(_Float16(low));
}
inline void ptx_cvt_rn_bf16x2_f32(Opcode opcode, uint32_t &to, float high, float low) {
    uint16_t halves[2];
    ptx_cvt_rn_bf16_f32(opcode, halves[0], low);
    ptx_cvt_rn_bf16_f32(opcode, halves[1], high);
    to = halves[1] << 16 | halves[0];
}
inline void ptx_cvt_rna_tf32_f32(Opcode, uint32_t &to, float x) {
    to = x != x ? 0x7fffe000 : (bits<uint32_t>(x) + 0x1000) & ~0x1fffu;
}
inline void ptx_fma_rn_f16x2(Opcode, uint32_t &to, uint32_t x, uint32_t y, uint32_t z) {
    auto half = [&](int at) { return _Float16(fma(bits<_Float16>(x >> at) * 1.0, bits<_Float16>(y >> at) * 1.0, bits<_Float16>(z >> at) * 1.0)); };
    to = bits<uint16_t>(half(16)) << 16 | bits<uint16_t>(half(0));
}
inline void ptx_fma_rn_bf16x2(Opcode opcode, uint32_t &to, uint32_t x, uint32_t y, uint32_t z) {
    auto half = [&](int at) { return fmaf(bits<float>(x >> at << 16), bits<float>(y >> at << 16), bits<float>(z >> at << 16)); };
    ptx_cvt_rn_bf16x2_f32(opcode, to, half(16), half(0));
}
inline void ptx_lop3(Opcode, uint32_t &to, uint32_t x, uint32_t y, uint32_t z, int table) {
    to = 0;
    for (int row = 0; row < 8; row++)
        to |= table >> row & 1 ? (row & 4 ? x : ~x) & (row & 2 ? y : ~y) & (row & 1 ? z : ~z) : 0;
}
inline void ptx_rcp_approx(Opcode, float &to, float x) { to = 1 / x; }
inline void ptx_ex2_approx(Opcode, float &to, float x) { to = exp2f(x); }
inline void ptx_max_NaN_f32(Opcode, float &to, float x, float y) { to = x != x || y != y ? bits<float>(~0u >> 1) : max(x, y); }
inline void ptx_min_NaN_f32(Opcode, float &to, float x, float y) { to = x != x || y != y ? bits<float>(~0u >> 1) : min(x, y); }

template <class To> void ptx_ld(Opcode opcode, To &&to, uint64_t address) {
    auto all = vector(static_cast<To &&>(to));
    all.read(memory(opcode, address, sizeof all.at / sizeof(void *) * all.size));
}
template <class From> void ptx_st(Opcode opcode, uint64_t address, From &&from) {
    auto all = vector(static_cast<From &&>(from));
    all.write(memory(opcode, address, sizeof all.at / sizeof(void *) * all.size));
}
inline void ptx_atom_acq_rel_gpu_global_inc(Opcode opcode, uint32_t &old, uint64_t address, uint32_t last) {
    old = atomicInc(static_cast<uint32_t *>(memory(opcode, address, 4)), last);
}
inline void ptx_mapa_shared(Opcode, uint32_t &to, uint32_t address, uint32_t rank) { to = in_rank(address, rank); }

inline void ptx_bar_sync(Opcode, unsigned number, unsigned count = 0) { block_barrier(number, count, true, false); }
inline void ptx_bar_arrive(Opcode, unsigned number, unsigned count) { block_barrier(number, count, false, false); }
inline void ptx_barrier_cluster_arrive(Opcode) { cluster_arrive(); }
inline void ptx_barrier_cluster_wait(Opcode) { cluster_wait(); }
inline void ptx_mbarrier_init(Opcode, uint32_t barrier, uint32_t count) { mbarrier_init(barrier, count); }
inline void ptx_mbarrier_arrive_shared(Opcode, uint32_t barrier) { mbarrier_arrive(barrier, 0); }
inline void ptx_mbarrier_arrive_expect_tx(Opcode, uint32_t barrier, uint32_t bytes) { mbarrier_arrive(barrier, bytes); }
inline void ptx_mbarrier_try_wait_parity(Opcode, bool &is_over, uint32_t barrier, uint32_t parity) {
    is_over = mbarrier_try_wait(barrier, parity);
}

inline void ptx_cp_async_cg(Opcode, uint32_t to, uint64_t from, int size, uint32_t bytes_read = 16) {
    copy_async(to, reinterpret_cast<void *>(from), size, bytes_read);
}
inline void ptx_cp_async_cg(Opcode opcode, uint32_t to, uint64_t from, int size, bool reads_nothing) {
    ptx_cp_async_cg(opcode, to, from, size, uint32_t(reads_nothing ? 0 : size));
}
inline void ptx_cp_async_commit_group(Opcode) { copy_commit(); }
inline void ptx_cp_async_wait_group(Opcode, int pending) { copy_wait(pending); }
inline void ptx_cp_async_bulk_commit_group(Opcode) {}
inline void ptx_cp_async_bulk_wait_group(Opcode, int) {}
// clang-format on

inline void ptx_cp_async_bulk_tensor_3d_shared(Opcode opcode, uint32_t to, uint64_t map, Vector<3> corner,
                                               uint32_t barrier, uint64_t ranks_or_policy = 0) {
    uint32_t ranks = has(opcode, ".multicast") ? ranks_or_policy : 1 << self->rank;
    int32_t place[3];
    corner.write(place);
    for (uint32_t rank = 0; ranks >> rank; rank++)
        if (ranks >> rank & 1)
            tensor_load(in_rank(to, rank), reinterpret_cast<tensor_map *>(map), place,
                        in_rank(barrier, rank));
}

inline void ptx_cp_async_bulk_tensor_3d_global(Opcode, uint64_t map, Vector<3> corner, uint32_t from) {
    int32_t place[3];
    corner.write(place);
    tensor_store(from, reinterpret_cast<tensor_map *>(map), place);
}

// A plain stretch is a box of one line.
inline tensor_map map_of_stretch(uint64_t global, uint32_t bytes) {
    if (!bytes || (global | bytes) % 16)
        emulator_fail("a bulk copy takes whole words of 16 bytes");
    tensor_map map = {};
    map.data = reinterpret_cast<char *>(global);
    map.element_size = 16;
    for (int i = 0; i < 3; i++)
        map.sizes[i] = map.box[i] = i ? 1 : bytes / 16;
    return map;
}

inline void ptx_cp_async_bulk_shared(Opcode, uint32_t to, uint64_t from, uint32_t bytes, uint32_t barrier) {
    const tensor_map map = map_of_stretch(from, bytes);
    const int32_t corner[3] = {};
    tensor_load(to, &map, corner, barrier);
}

inline void ptx_cp_async_bulk_global(Opcode, uint64_t to, uint32_t from, uint32_t bytes) {
    const tensor_map map = map_of_stretch(to, bytes);
    const int32_t corner[3] = {};
    tensor_store(from, &map, corner);
}

template <int COUNT> void ptx_ldmatrix(Opcode opcode, Vector<COUNT> words, uint32_t line) {
    move_matrices(opcode, words.at, COUNT, line);
}

template <int COUNT> void ptx_stmatrix(Opcode opcode, uint32_t line, Vector<COUNT> words) {
    move_matrices(opcode, words.at, COUNT, line);
}

template <int D, int A, int B>
void ptx_mma(Opcode opcode, Vector<D> d, Vector<A> a, Vector<B> b, Vector<D> c) {
    mma_sync(opcode, d.at, a.at, b.at, c.at);
}

template <int COUNT>
void ptx_wgmma_mma_async(Opcode opcode, const Vector<COUNT> &sums, uint64_t a, uint64_t b, bool adds, int = 1,
                         int = 1, bool transposed_a = false, bool transposed_b = false) {
    wgmma_operands operands = {opcode, sums.at, {a, b}, adds, {transposed_a, transposed_b}};
    wgmma_start(&operands);
}

template <int COUNT>
void ptx_wgmma_mma_async(Opcode opcode, const Vector<COUNT> &sums, Vector<4> a, uint64_t b, bool adds, int,
                         int, bool transposed_b) {
    wgmma_operands operands = {opcode, sums.at, {0, b}, adds, {false, transposed_b}, a.at};
    wgmma_start(&operands);
}

inline void ptx_wgmma_fence(Opcode) {}

inline void ptx_wgmma_commit_group(Opcode) {
    wgmma_end_group();
}

inline void ptx_wgmma_wait_group(Opcode, int pending) {
    wgmma_await(pending);
}

} // namespace emulator
