# CMake reads this before it configures Horovod 0.28.1, in a temporary copy of the sources.
# Their flatbuffers assigns to a const member in a template that nothing uses. GCC 14 and later
# refuse that, and no compiler flag makes GCC 14 accept it.
set(header "${CMAKE_SOURCE_DIR}/third_party/flatbuffers/include/flatbuffers/stl_emulation.h")
if(EXISTS "${header}")
  file(READ "${header}" text)
  string(REPLACE "const size_type count_;" "size_type count_;" text "${text}")
  file(WRITE "${header}" "${text}")
endif()
