// Anything in the sandbox, reading, and the coworker's own tools. All else, merging included, takes an approver.
permit (principal, action, resource) when { resource.sandboxed || resource.read_only || resource.builtin };
