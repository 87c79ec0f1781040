from plframe_eval.inputs.columns import expanded as expanded
