// The signature of the targets jaxops_nms_v1 and jaxops_soft_nms_v1, which the CPU and CUDA handlers share.
#pragma once

#include <algorithm>

#include "boxes/soft_problem.h"
#include "common/handler.h"

namespace jaxops {

struct NmsOptions {
  int64_t top_k, box_column, score_column, scores_per_row;
  uint64_t padding_bits;
  bool class_agnostic;
};

}  // namespace jaxops

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(jaxops::NmsOptions, StructMember<int64_t>("top_k"),
                                      StructMember<int64_t>("box_column"), StructMember<int64_t>("score_column"),
                                      StructMember<int64_t>("scores_per_row"), StructMember<uint64_t>("padding_bits"),
                                      StructMember<bool>("class_agnostic"));

namespace jaxops {

// Operands: boxes, scores, iou_threshold, score_threshold; then int32 classes and bool valid, if given.
// Results: rows, scores, classes, indices, counts; then scratch, on CUDA.
inline auto bind_nms() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs<NmsOptions>(); }

inline NmsProblem unpack_nms(const Buffers& buffers, const NmsOptions& options) {
  ffi::AnyBuffer boxes = buffers.operand(0), scores = buffers.operand(1);
  auto batch = buffers.result(4).dimensions();
  size_t rank = batch.size();
  require(boxes.dimensions().size() == rank + 2 && scores.dimensions().size() == rank + 2,
          "boxes and scores must be matrices");
  require(stored_type(boxes) != StoredType::kFloat64 || stored_type(scores) == StoredType::kFloat64,
          "float64 boxes need float64 scores");
  int64_t rows = scores.dimensions()[rank], candidates = rows * options.scores_per_row;
  require(candidates <= 1 << 30, "NMS takes at most 2^30 candidates an image");

  NmsProblem problem{};
  problem.layout = {.candidates = static_cast<int32_t>(candidates),
                    .scores_per_row = static_cast<int32_t>(options.scores_per_row),
                    .top_k = static_cast<int32_t>(std::min(options.top_k, candidates)),
                    .max_output = static_cast<int32_t>(buffers.result(1).dimensions().back()),
                    .output_rows = static_cast<int32_t>(buffers.result(0).dimensions()[rank]),
                    .padding_bits = options.padding_bits,
                    .box_type = stored_type(boxes),
                    .score_type = stored_type(scores),
                    .box_stride = boxes.dimensions().back(),
                    .box_column = options.box_column,
                    .score_stride = options.scores_per_row == 1 ? scores.dimensions().back() : 1,
                    .score_column = options.score_column,
                    .box_per_candidate = boxes.dimensions()[rank] != rows,
                    .class_agnostic = options.class_agnostic};
  problem.images = buffers.result(4).element_count();
  problem.boxes = batched(boxes, batch);
  problem.scores = batched(scores, batch);
  problem.iou_threshold = batched(buffers.operand(2), batch);
  problem.score_threshold = batched(buffers.operand(3), batch);
  for (size_t i = 4; i < buffers.operands.size(); ++i) {
    (buffers.operand(i).element_type() == ffi::PRED ? problem.valid : problem.classes) =
        batched(buffers.operand(i), batch);
  }
  problem.results = {buffers.result(0).untyped_data(), buffers.result(1).untyped_data(),
                     buffers.result(2).typed_data<int32_t>(), buffers.result(3).typed_data<int32_t>(),
                     buffers.result(4).typed_data<int32_t>()};
  return problem;
}

// It takes sigma for iou_threshold, and gives the decayed scores after the counts.
inline SoftNmsProblem unpack_soft_nms(const Buffers& buffers, const NmsOptions& options) {
  const SoftNmsProblem problem{unpack_nms(buffers, options), buffers.result(5).untyped_data()};
  require((problem.layout.box_type == StoredType::kFloat64) == (problem.layout.score_type == StoredType::kFloat64),
          "float64 scores need float64 boxes");
  return problem;
}

}  // namespace jaxops
