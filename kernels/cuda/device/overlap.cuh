// On Hopper a kernel may start while the one before it in the stream still runs, which hides the gap
// between launches. Every thread that touches global memory calls this first.
#pragma once

__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
