"""The cost of tuning: the error decomposition, and the paper's rates and Lipschitz factors."""
