"""The queries that reduce a frame of predictions to the small tables behind a chart. Nothing here draws."""
