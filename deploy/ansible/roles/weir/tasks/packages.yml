- name: Install from the controller's folder
  when: weir_package_folder | length > 0
  block:
    - name: Find one file for each package
      ansible.builtin.assert:
        that: query('fileglob', weir_package_folder ~ '/' ~ item ~ '_*.deb') | length == 1
        fail_msg: "{{ weir_package_folder }} must have one {{ item }}_*.deb. deploy/package.sh builds it"
        quiet: true
      loop: "{{ weir_packages }}"

    - name: Make a folder for the packages
      ansible.builtin.file: {path: /var/cache/weir, state: directory, mode: "0755"}

    - name: Copy the packages
      ansible.builtin.copy:
        src: "{{ lookup('fileglob', weir_package_folder ~ '/' ~ item ~ '_*.deb') }}"
        dest: "/var/cache/weir/{{ item }}.deb"
        mode: "0644"
      loop: "{{ weir_packages }}"
      register: weir_copied

    - name: Update apt's lists
      ansible.builtin.command: apt-get update -qq
      when: weir_copied is changed

    # In one call, which the apt module cannot make: a module depends on the very same version of weir.
    - name: Install the files
      ansible.builtin.command:
        argv: >-
          {{ ['apt-get', 'install', '--yes', '--allow-downgrades', '--no-remove', '--no-install-recommends']
             + weir_packages | map('regex_replace', '^(.+)$', '/var/cache/weir/\1.deb') | list }}
      environment: {DEBIAN_FRONTEND: noninteractive, LC_ALL: C}
      register: weir_from_files
      changed_when: "'Setting up ' in weir_from_files.stdout"

- name: Install from apt's sources
  ansible.builtin.apt: {name: "{{ weir_packages }}", cache_valid_time: 3600, install_recommends: false}
  when: weir_package_folder | length == 0
  register: weir_from_apt
