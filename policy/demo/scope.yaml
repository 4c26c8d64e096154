task: Improve the manual
write: [docs/]
