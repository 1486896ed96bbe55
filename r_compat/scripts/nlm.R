# nlm -----------------------------------------------------------------------------------------
# Feng and Simon's procedure: the held-out loss, minimised by nlm on log10 lambda.

root_weight <- sqrt(columns$prior_weight)
y <- columns$y - columns$total_offset
if (get_numbers("has_constant")) y <- y - mean(y)
y <- y * root_weight
x <- get_matrix("x") * root_weight
lambda <- get_numbers("lambda")
penalties <- matrix(get_numbers("penalties"), ncol(x), length(lambda))
unpenalized <- which(penalties %*% lambda == 0)

# Orthonormal unpenalised columns give the same fits, and better conditioned normal equations.
variation <- NULL
if (length(unpenalized)) {
  factored <- qr(x[, unpenalized, drop = FALSE], tol = 0)
  centered <- x[, unpenalized, drop = FALSE]
  if (get_numbers("has_constant")) centered <- qr.resid(qr(root_weight), centered)
  same_term <- outer(get_numbers("term")[unpenalized], get_numbers("term")[unpenalized], "==")
  to_original <- backsolve(qr.R(factored), diag(length(unpenalized)))
  variation <- t(to_original) %*% (crossprod(centered) * same_term) %*% to_original
  x[, unpenalized] <- qr.Q(factored)
}

problems <- lapply(folds, function(fold) {
  training <- x[fold$training, , drop = FALSE]
  gram <- crossprod(training)
  if (length(unpenalized)) {
    # A factor level that is absent from the training rows gets the mean effect of the others.
    unpenalized_eigen <- eigen(gram[unpenalized, unpenalized], symmetric = TRUE)
    null_directions <- variation %*% unpenalized_eigen$vectors[, unpenalized_eigen$values < 1e-10, drop = FALSE]
    if (ncol(null_directions)) gram[unpenalized, unpenalized] <- gram[unpenalized, unpenalized] + tcrossprod(qr.Q(qr(null_directions)))
  }
  # The loss of any coefficients on the held-out rows needs only their triangular factor.
  held_out <- qr(cbind(x, y)[fold$held_out, , drop = FALSE], LAPACK = TRUE)
  list(
    gram = gram, moment = crossprod(training, y[fold$training]), row_count = nrow(training),
    held_out = qr.R(held_out)[, order(held_out$pivot), drop = FALSE]
  )
})
held_out_count <- sum(lengths(lapply(folds, "[[", "held_out")))

compute_loss <- function(lambda) {
  penalty <- drop(penalties %*% lambda)
  sum(vapply(problems, function(problem) {
    root <- chol(problem$gram + diag(problem$row_count * penalty, ncol(x)))
    theta <- backsolve(root, backsolve(root, problem$moment, transpose = TRUE))
    sum((problem$held_out %*% c(theta, -1))^2)
  }, 0)) / held_out_count
}

tie <- get_numbers("tie")
clip_to_bounds <- function(rho) pmin(pmax(rho, get_numbers("log10_lower")), get_numbers("log10_upper"))
to_lambda <- function(rho) replace(lambda, tie > 0, 10^clip_to_bounds(rho)[tie])

minimize_loss <- function(starts) {
  # nlm's tolerances are absolute for small values, so divide by the loss at multipen's lambdas.
  unit <- max(compute_loss(lambda), 1e-300)
  objective <- function(rho) tryCatch(compute_loss(to_lambda(rho)) / unit, error = function(e) 1e10)
  runs <- lapply(starts, function(start) nlm(objective, clip_to_bounds(start)))
  best <- to_lambda(runs[[which.min(sapply(runs, "[[", "minimum"))]]$estimate)
  list(loss = compute_loss(best), lambda = best)
}

if (run_stage("fixed", list(loss = compute_loss(lambda))) && any(tie > 0)) {
  run_stage("paper", minimize_loss(lapply(c(0, -1, -2), rep, max(tie))))
  run_stage("ours", minimize_loss(list(log10(lambda[match(seq_len(max(tie)), tie)]))))
}
write_output()
