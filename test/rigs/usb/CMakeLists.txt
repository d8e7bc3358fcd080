add_executable(usb-gadget gadget.c)
target_link_libraries(usb-gadget PRIVATE Threads::Threads)
