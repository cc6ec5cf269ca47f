"""From nodes to statements, which are maps and operators."""
