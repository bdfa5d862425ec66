"""Dynamic linear models: the Kalman filter, its smoother, and the observation variance."""
