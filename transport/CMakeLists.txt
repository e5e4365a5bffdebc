set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

spillway_layer(transport EXCLUDE "^nccl/")  # which is part of the CUDA module
target_link_libraries(spillway_transport PUBLIC spillway_base PRIVATE MPI::MPI_CXX)
