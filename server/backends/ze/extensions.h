/* Three queries that the Level Zero 1.4 headers lack. Intel declares two of them only for C++. */
#pragma once

#include <stdint.h>

/* Each is this struct, on the pNext chain of a standard one. */
struct extension_query {
    uint32_t stype;
    void *next;
    uint32_t value;
};

/* On the device's properties. */
#define IP_VERSION_EXTENSION "ZE_extension_device_ip_version"
enum { IP_VERSION_STYPE = 0x0001000f };

/* On the device's properties. */
#define BLOCK_IO_EXTENSION "ZE_intel_experimental_device_block_array_properties"
enum { BLOCK_IO_STYPE = 0x00030007, BLOCK_IO_STORE = 1, BLOCK_IO_LOAD = 2 };

/* On the device's module properties. */
#define DOT_PRODUCT_EXTENSION "ZE_intel_experimental_device_module_dp_properties"
enum { DOT_PRODUCT_STYPE = 0x00030013, DOT_PRODUCT_DP4A = 1, DOT_PRODUCT_DPAS = 2 };
