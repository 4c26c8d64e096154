# Your policy for agent-shim. It adds to a built-in baseline, which hides the usual credentials,
# protects what runs code later, and denies commands such as sudo.
#
#   agent-shim explain    shows what holds in the current folder
#   agent-shim check      validates this file
#
# Lists add up, and "!entry" takes a baseline entry back. Patterns follow gitignore's rules.
version: 1

# filesystem:
#   writable: [~/datasets/cache]        # besides the worktree
#   secret: [~/.config/acme, "*.pem"]   # neither read nor written
#   protected: [.github/workflows/]     # read, never changed

# denied_commands: ["git push*", "terraform apply*"]

# environment:
#   remove: ["ACME_*"]

# network:
#   allow: ["*.example.com", "localhost:5432"]

# agents:
#   claude: {may_start: [codex]}
#   acme: {real: ~/tools/acme}          # any other agent; then run `agent-shim install acme`

# projects:
#   ~/work/api: {filesystem: {writable: [~/work/api-docs]}}
