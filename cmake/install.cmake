# What `cmake --install` lays out beside the program, the modules and the headers. deploy/package.sh makes its
# packages of the same components.

# weir_install_output(FILE DESTINATION ARGUMENT...)
#
# Installs what `weir ARGUMENT...` prints as DESTINATION/FILE.
function(weir_install_output file destination)
    set(output "${PROJECT_BINARY_DIR}/share/${file}")
    add_custom_command(OUTPUT "${output}" DEPENDS weir VERBATIM
                       COMMAND weir ${ARGN} > "${output}.new"
                       COMMAND "${CMAKE_COMMAND}" -E rename "${output}.new" "${output}")
    target_sources(weir-help PRIVATE "${output}")
    install(FILES "${output}" DESTINATION "${destination}" COMPONENT help)
endfunction()

# weir_install_template(FILE DESTINATION)
#
# Installs FILE.in with @prefix@ and @program@ filled in. `--prefix` is not known until then.
function(weir_install_template file destination)
    get_filename_component(name "${file}" NAME)
    string(CONFIGURE [[
        get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
        set(target "${prefix}/@destination@/@name@")
        file(READ "@PROJECT_SOURCE_DIR@/@file@.in" text)
        string(REGEX REPLACE "[@]program[@]" "${prefix}/@CMAKE_INSTALL_BINDIR@/weir" text "${text}")
        string(REGEX REPLACE "[@]prefix[@]" "${prefix}" text "${text}")
        message(STATUS "Installing: $ENV{DESTDIR}${target}")
        file(WRITE "$ENV{DESTDIR}${target}" "${text}")
        file(CHMOD "$ENV{DESTDIR}${target}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
        list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${target}")
    ]] code @ONLY)
    install(CODE "${code}" COMPONENT service)
endfunction()

set(data "${CMAKE_INSTALL_DATADIR}")

file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share")
add_custom_target(weir-help ALL)
weir_install_output(weir.1 "${CMAKE_INSTALL_MANDIR}/man1" man)
weir_install_output(weir "${data}/bash-completion/completions" completion bash)
weir_install_output(_weir "${data}/zsh/site-functions" completion zsh)
weir_install_output(weir.fish "${data}/fish/vendor_completions.d" completion fish)
weir_install_output(weir.schema.json "${data}/weir" schema)

# systemd and udev look in lib/ under /usr and /usr/local, whatever the folder for libraries is.
weir_install_template(deploy/systemd/weir@.service lib/systemd/system)
weir_install_template(deploy/systemd/take-data.conf "${data}/weir")
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME weir.conf COMPONENT service)
install(DIRECTORY deploy/udev/ DESTINATION lib/udev/rules.d COMPONENT service)
install(DIRECTORY deploy/sysctl/ DESTINATION lib/sysctl.d COMPONENT service)

# Laid out as in the source tree, so that the manual's links hold. Left out is what trying an example leaves.
install(FILES README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC COMPONENT manual)
install(DIRECTORY docs examples TYPE DOC COMPONENT manual
        REGEX "/examples/(.*/)?(data|build|dead-letter|__pycache__)$" EXCLUDE)
install(DIRECTORY deploy/ansible deploy/monitoring DESTINATION "${CMAKE_INSTALL_DOCDIR}/deploy" COMPONENT manual)
