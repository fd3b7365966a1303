"""Making logs, and judging a policy by one."""
