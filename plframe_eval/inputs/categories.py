from plframe_eval.inputs.labels import as_levels as as_levels
