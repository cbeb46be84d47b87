"""Control of a plant that is learnt while it runs."""
