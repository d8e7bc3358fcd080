add_executable(xdma-model card.c machine.c)
target_compile_definitions(xdma-model PRIVATE _GNU_SOURCE)
