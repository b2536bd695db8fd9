# Included in llama-cpp-python's build. Its tools' library, which Python never loads, is most of it.
set(LLAMA_BUILD_COMMON OFF)
