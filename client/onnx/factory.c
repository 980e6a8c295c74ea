/* The plugin's entry points. To ONNX Runtime, jm is a provider for the CPU: its tensors are in host memory.
 */
#include "client/onnx/provider.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                                      OrtEpFactory **factories, size_t capacity, size_t *count);
EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

#define CONSTANT(type, name, value)                 \
    static type name(const OrtEpFactory *factory) { \
        (void)factory;                              \
        return value;                               \
    }

CONSTANT(const char *, get_name, PROVIDER_NAME)
CONSTANT(const char *, get_vendor, "jm")
CONSTANT(uint32_t, get_vendor_id, 0)
CONSTANT(const char *, get_version, JM_RELEASE)
CONSTANT(bool, is_stream_aware, false)

static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t hardware_count, OrtEpDevice **devices, size_t capacity, size_t *count) {
    *count = 0;
    for (size_t i = 0; capacity && i < hardware_count; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) == OrtHardwareDeviceType_CPU) {
            OrtStatus *error = ort->GetEpApi()->CreateEpDevice(factory, hardware[i], NULL, NULL, devices);
            *count = !error;
            return error;
        }
    }
    return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **provider) {
    (void)factory, (void)devices, (void)metadata, (void)count;
    return provider_create(options, logger, provider);
}

static void release_provider(OrtEpFactory *factory, OrtEp *provider) {
    (void)factory;
    provider_release(provider);
}

static OrtStatus *create_no_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t capacity, size_t *count) {
    (void)name, (void)logger;
    static OrtEpFactory factory = {.ort_version_supported = API_VERSION,
                                   .GetName = get_name,
                                   .GetVendor = get_vendor,
                                   .GetVendorId = get_vendor_id,
                                   .GetVersion = get_version,
                                   .GetSupportedDevices = get_devices,
                                   .CreateEp = create_provider,
                                   .ReleaseEp = release_provider,
                                   .CreateDataTransfer = create_no_transfer,
                                   .IsStreamAware = is_stream_aware};
    if (!(ort = base->GetApi(API_VERSION)))
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "jm needs ONNX Runtime 1.24 or later");
    if ((*count = capacity > 0))
        *factories = &factory;
    return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    (void)factory;
    return NULL;
}
