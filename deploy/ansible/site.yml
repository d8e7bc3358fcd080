# ansible-playbook -i INVENTORY deploy/ansible/site.yml
# The variables are in roles/weir/defaults/main.yml.
- name: Put weir on the readout hosts
  hosts: weir
  become: true
  roles: [weir]
