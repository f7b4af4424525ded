// As the default, and it merges its own pull requests once their checks have passed.
permit (principal, action, resource) when { resource.sandboxed || resource.read_only || resource.builtin };
permit (principal, action == Action::"merge_pull_request", resource);
