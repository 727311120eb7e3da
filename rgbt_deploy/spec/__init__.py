"""What a model says about itself: its inputs and outputs, its rig, and its thermal mapping."""
