def pull(mu, x, strength=0.5):
    return x - strength * (mu.probabilities @ mu.points)
