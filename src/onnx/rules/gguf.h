#ifndef OW_ONNX_RULES_GGUF_H
#define OW_ONNX_RULES_GGUF_H

#include <stdint.h>

extern const uint16_t iq1_s_codebook[2048];
extern const uint16_t iq2_xxs_codebook[256], iq2_xs_codebook[512], iq2_s_codebook[1024];
extern const uint16_t iq3_xxs_codebook[256], iq3_s_codebook[512];

#endif
