set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(cereal REQUIRED)

spillway_layer(transport EXCLUDE "^nccl/")  # which is part of the CUDA module
target_link_libraries(spillway_transport PUBLIC spillway_base cereal::cereal PRIVATE MPI::MPI_CXX)
