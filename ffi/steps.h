// Issues a list of steps, which jax_dotopt/runtime/encoding.py writes as 64-bit words:
//
//   step      kLaunch kernel grid[3] block[3] cluster[3] shared_bytes dependent count argument...
//             kMemset address size value
//   argument  kPointers count address...
//             kScalar size word...
//             kTensorMap address element_bytes swizzle_bytes l2_promotion_bytes
//                 rank shape[rank] byte_strides[rank - 1] box[rank]
//   address   buffer offset
//
// `kernel` counts into the call's list of kernel ids.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ffi/buffers.h"
#include "ffi/driver.h"

namespace dotopt {

enum class StepKind : int64_t { kLaunch = 1, kMemset = 2 };
enum class ArgumentKind : int64_t { kPointers = 1, kScalar = 2, kTensorMap = 3 };

// `kernel_ids` is separated by spaces. `code` is empty, or holds each kernel's image in that order,
// after its size as 8 bytes.
void AddCarriedCode(std::string_view kernel_ids, std::string_view code);

// Allocates nothing and takes no exclusive lock, once the kernels are loaded.
void IssueSteps(std::span<const int64_t> steps, std::string_view kernel_ids, const Buffers& buffers,
                const Driver& driver, Stream stream);

}  // namespace dotopt
