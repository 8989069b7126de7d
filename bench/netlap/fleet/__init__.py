"""One sweep on many machines: Ansible runs `playbook/sweep.yml`, and the rest prepares and follows it."""
