"""An outside judge of whole runs.

A seed draws boards, nodes and misfortunes. The judge plays the boards itself and reads the recordings with
its own code, so it knows what was sent and what was stored without asking weir.
"""
