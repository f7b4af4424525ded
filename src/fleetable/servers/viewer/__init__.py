"""The viewer serves local pages that show a study or a funnel from its journal."""
