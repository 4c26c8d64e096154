# Every key of the operator's policy. Only `version` is required.
version: 1
filesystem:
  writable: [~/datasets/cache]          # besides the worktree
  secret: [~/.config/acme, "*.pem"]     # neither read nor written
  protected: [.github/workflows/]       # read, never changed
  scratch: [coverage/]                  # never counts against a scope
  sockets: [$SSH_AUTH_SOCK]             # outside Unix sockets that may be reached
denied_commands: ["git push*", "terraform apply*"]
environment:
  remove: ["ACME_*"]
network:
  mode: allowlist                       # or open
  allow: ["*.example.com", "localhost:5432"]
credentials:                            # tokens that sessions use without reading them
  NPM_TOKEN: {hosts: [npm.example.com], methods: [GET, HEAD]}
probe:
  socket: /run/agent-shim/probe.sock
  required: false
undo:
  max_size: 5GB                         # 0 keeps no contents
caches: {max_size: 10GB}
limits: {time: 8h, memory: 16GB, processes: 4000}
agents:                                 # the same keys for one agent, plus run, real, trust and may_start
  claude: {run: supervise}
projects:                               # the same keys for one folder
  ~/work/api: {filesystem: {writable: [~/work/api-docs]}}
