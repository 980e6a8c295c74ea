/* The onnx suite's encoder, sent straight through libjm. */
#pragma once

enum { ENCODER_LENGTHS = 121 };

/* Answers the commands open, run and check, as peer_onnx.py does. */
_Noreturn void serve_direct(const char *folder);
