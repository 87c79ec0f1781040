"""How far an estimate varies, from its units and their order in time, and the margins that follow."""
