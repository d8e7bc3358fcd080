weir_packages: "{{ ['weir'] + weir_extra_packages }}"
# False while an image is being built: units are then enabled, and not started.
weir_booted: "{{ ansible_facts.service_mgr == 'systemd' and not ansible_facts.is_chroot }}"
weir_unit: "weir@{{ weir_node.key }}.service"
weir_file: "/etc/weir/{{ weir_node.key }}.yaml"
weir_drop_ins: "/etc/systemd/system/{{ weir_unit }}.d"
