"""Pictures of architectures: a tree becomes a Diagram, which every renderer reads."""
