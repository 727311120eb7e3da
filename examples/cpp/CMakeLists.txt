cmake_minimum_required(VERSION 3.16)
project(detect CXX)
set(CMAKE_CXX_STANDARD 17)

find_path(ORT_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_executable(detect detect.cpp)
target_include_directories(detect PRIVATE ${ORT_INCLUDE})
get_filename_component(ORT_FOLDER ${ORT_LIBRARY} DIRECTORY)
target_link_directories(detect PRIVATE ${ORT_FOLDER})  # conda's build needs the C++ library beside it
target_link_libraries(detect PRIVATE ${ORT_LIBRARY})
