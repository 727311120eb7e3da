// Runs an end-to-end export on one pair, with nothing but ONNX Runtime. docs/serving.md says how to build it.
//
//   detect best-end-to-end.onnx visible.bgr thermal.grey
//
// The two files hold frames as a camera or a cv::Mat does: rows of B, G, R bytes, and rows of grey ones.

#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

std::vector<uint8_t> read_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("Cannot read " + path);
    return {std::istreambuf_iterator<char>(file), {}};
}

// A tensor over the frame's own memory.
Ort::Value as_input(const Ort::Session& session, size_t index, std::vector<uint8_t>& frame) {
    std::vector<int64_t> shape = session.GetInputTypeInfo(index).GetTensorTypeAndShapeInfo().GetShape();
    shape[0] = 1;
    if (frame.size() != static_cast<size_t>(shape[1] * shape[2] * shape[3]))
        throw std::runtime_error("The model takes frames of " + std::to_string(shape[1]) + "x" +
                                 std::to_string(shape[2]));
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    return Ort::Value::CreateTensor(memory, frame.data(), frame.size(), shape.data(), shape.size());
}

std::vector<std::string> class_names(const Ort::Session& session) {
    Ort::AllocatorWithDefaultOptions allocator;
    const auto text = session.GetModelMetadata().LookupCustomMetadataMapAllocated("class_names", allocator);
    if (!text) throw std::runtime_error("This is no end-to-end file. Export it with --end-to-end");
    std::istringstream lines(text.get());
    std::vector<std::string> names;
    for (std::string name; std::getline(lines, name);) names.push_back(name);
    return names;
}

int main(int argc, char** argv) try {
    if (argc != 4) throw std::runtime_error("Pass MODEL VISIBLE THERMAL");
    Ort::Env environment;
    Ort::Session session(environment, argv[1], Ort::SessionOptions());
    const std::vector<std::string> names = class_names(session);

    std::vector<uint8_t> rgb = read_file(argv[2]);
    std::vector<uint8_t> ir = read_file(argv[3]);
    const Ort::Value inputs[] = {as_input(session, 0, rgb), as_input(session, 1, ir)};
    const char* input_names[] = {"rgb", "ir"};
    const char* output_names[] = {"boxes", "scores", "class_ids", "count"};
    const auto outputs = session.Run(Ort::RunOptions(), input_names, inputs, 2, output_names, 4);

    for (int index = 0; index < *outputs[3].GetTensorData<int32_t>(); ++index) {
        const float* box = outputs[0].GetTensorData<float>() + 4 * index;
        const float score = outputs[1].GetTensorData<float>()[index];
        const std::string& name = names.at(outputs[2].GetTensorData<int32_t>()[index]);
        std::printf("%s %.3f %.1f %.1f %.1f %.1f\n", name.c_str(), score, box[0], box[1], box[2], box[3]);
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
