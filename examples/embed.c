/* Embeds a sentence with ONNX Runtime's C API, and jm as the provider. It needs no header or library of jm's.
 *
 *     embed /usr/local/lib/libjmonnx.so model.onnx 101 7592 2088 102
 *
 * The model is one like all-MiniLM-L6-v2, and the numbers are the sentence's tokens. */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 512 };

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (status) {
        fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        exit(1);
    }
}

/* All that is particular to jm. */
static void use_jm(OrtEnv *env, OrtSessionOptions *options, const char *plugin) {
    const OrtEpDevice *const *devices;
    size_t count;
    const char *key = "device", *value = "auto";
    check(ort->RegisterExecutionProviderLibrary(env, "JmExecutionProvider", plugin));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort->EpDevice_EpName(devices[i]), "JmExecutionProvider") == 0)
            check(
                ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, &key, &value, 1));
}

static void print_mean(OrtValue *states, int64_t length) {
    size_t bytes;
    float *values;
    check(ort->GetTensorSizeInBytes(states, &bytes));
    check(ort->GetTensorMutableData(states, (void **)&values));
    size_t width = bytes / sizeof *values / length;
    for (size_t column = 0; column < width; column++) {
        double sum = 0;
        for (int64_t token = 0; token < length; token++)
            sum += values[token * width + column];
        printf("%.6f\n", sum / length);
    }
}

int main(int argc, char **argv) {
    int64_t length = argc - 3, tokens[3][MAX_TOKENS] = {0};
    if (length < 1 || length > MAX_TOKENS || !(ort = OrtGetApiBase()->GetApi(ORT_API_VERSION))) {
        fputs("usage: embed PLUGIN MODEL TOKEN...\n", stderr);
        return 2;
    }
    for (int64_t i = 0; i < length; i++) {
        tokens[0][i] = strtol(argv[3 + i], NULL, 10);
        tokens[1][i] = 1;
    }

    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "embed", &env));
    check(ort->CreateSessionOptions(&options));
    use_jm(env, options, argv[1]);
    check(ort->CreateSession(env, argv[2], options, &session));

    const char *input_names[] = {"input_ids", "attention_mask", "token_type_ids"},
               *output_name = "last_hidden_state";
    OrtMemoryInfo *memory;
    OrtValue *inputs[3], *states = NULL;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    for (int i = 0; i < 3; i++)
        check(ort->CreateTensorWithDataAsOrtValue(memory, tokens[i], sizeof tokens[i], (int64_t[]){1, length},
                                                  2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &inputs[i]));
    check(ort->Run(session, NULL, input_names, (const OrtValue *const *)inputs, 3, &output_name, 1, &states));
    print_mean(states, length);

    ort->ReleaseValue(states);
    for (int i = 0; i < 3; i++)
        ort->ReleaseValue(inputs[i]);
    ort->ReleaseMemoryInfo(memory);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(env);
    return 0;
}
