"""The llama section's models and workers. Only workers import llama_cpp, and none imports torch."""
