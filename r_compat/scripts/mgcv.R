# mgcv ----------------------------------------------------------------------------------------
# Fits the model at multipen's lambdas, then lets mgcv tune its own. Afterwards `formula` and
# `data` are the model, and `fit_at(lambda)` gives its gam object.

load_package("mgcv", "1.9")

data <- columns[c("y", "prior_weight", "total_offset")]
for (name in get_strings("variables")) {
  level_count <- get_numbers(name, "levels")
  values <- if (name %in% names(columns)) columns[[name]] else get_matrix(name)
  data[[name]] <- if (level_count > 0) factor(values, levels = seq_len(level_count)) else values
}

# A large mean makes mgcv's GCV lose precision. Subtract it here, and add it back to the results.
y_center <- mean(data$y - data$total_offset)
if (!is_linear || !get_numbers("has_constant") || abs(y_center) < 100 * sd(data$y - data$total_offset)) y_center <- 0
data$y <- data$y - y_center

lambda <- get_numbers("lambda")
criterion <- get_strings("criterion")
term_names <- get_strings("terms")
is_smooth <- vapply(term_names, function(name) length(get_strings(name, "basis")) > 0, TRUE)
is_penalized <- vapply(term_names, function(name) length(get_numbers(name, "lambda")) > 0, TRUE)

# The formula is built from calls and symbols. No text is parsed.
join_calls <- function(operator, parts) Reduce(function(a, b) call(operator, a, b), parts)
as_formula <- function(parts) as.formula(call("~", quote(y), join_calls("+", parts)), globalenv())
parametric <- c(get_numbers("intercept"), lapply(seq_len(get_numbers("parametric_terms")), function(i) {
  join_calls(":", lapply(get_strings("parametric", i), as.name))
}))
build_smooth_call <- function(name) {
  basis <- get_strings(name, "basis")
  orders <- lapply(seq_along(basis), function(j) if (basis[j] == "re") NA else get_numbers(name, "m", j))
  options <- list(k = get_numbers(name, "k"), bs = basis)
  if (get_strings(name, "function") == "s") {
    if (!basis %in% c("re", "cr", "cc")) options$m <- orders[[1]]
  } else {
    options$k[basis == "re"] <- 5 # te() requires a k, but ignores it
    options <- c(options, list(d = get_numbers(name, "d"), m = orders, np = get_numbers(name, "np") == 1))
    if (get_strings(name, "function") == "ti") options$mc <- get_numbers(name, "mc")
  }
  if (any(get_numbers(name, "fx") == 1)) options$fx <- get_numbers(name, "fx") == 1
  if (length(get_strings(name, "by"))) options$by <- as.name(get_strings(name, "by"))
  if (length(get_strings(name, "id"))) options$id <- get_numbers(name, "id")
  as.call(c(lapply(c(get_strings(name, "function"), get_strings(name, "covariates")), as.name), options))
}
other_terms <- lapply(term_names, function(name) if (is_smooth[name]) build_smooth_call(name) else as.name(name))
# Each level of a factor `by` is a separate smooth, with an ordered factor of two levels.
for (by in unlist(lapply(term_names, get_strings, "by"))) {
  if (is.factor(data[[by]])) data[[by]] <- ordered(data[[by]], levels = 1:2)
}
if (any(data$total_offset != 0)) other_terms <- c(other_terms, quote(offset(total_offset)))

knots <- Filter(length, sapply(get_strings("variables"), get_numbers, "knots", simplify = FALSE))
get_penalty_diagonals <- function(name) {
  lapply(seq_along(get_numbers(name, "lambda")), function(j) get_numbers(name, "penalty", j))
}
matrices <- sapply(term_names[!is_smooth & is_penalized], simplify = FALSE, function(name) {
  lapply(get_penalty_diagonals(name), function(diagonal) diag(diagonal, length(diagonal)))
})

# prepare_model() sets these.
formula <- parametric_terms <- setup <- lambda_indices <- sp_per_lambda <- coding_constant <- NULL

# A parameter that multipen estimated is fixed at its value, until mgcv tunes its own.
parameter <- get_numbers("family_parameter")
is_estimated <- any(get_numbers("family_is_free") == 1) && criterion == "reml"
make_family <- function(free = FALSE) {
  link <- c(get_strings("link"), "identity")[1]
  fixed_parameter <- if (!free) parameter
  switch(c(get_strings("family"), "gaussian")[1],
    negative_binomial = do.call(if (is_estimated) nb else negbin, list(fixed_parameter, link)),
    tweedie = do.call(if (is_estimated) tw else Tweedie, list(fixed_parameter, link)),
    gamma = Gamma(link), inverse_gaussian = inverse.gaussian(link), gaussian = gaussian(link),
    binomial = binomial(link), quasibinomial = quasibinomial(link),
    poisson = poisson(link), quasipoisson = quasipoisson(link)
  )
}

build_setup <- function(parametric, family = make_family()) {
  parametric_terms <<- parametric
  formula <<- as_formula(c(parametric, other_terms))
  new_setup <- gam(
    formula, family, data = data, weights = prior_weight, knots = if (length(knots)) knots,
    paraPen = if (length(matrices)) matrices, select = any(get_numbers("select") == 1), fit = FALSE
  )
  if (!is.null(new_setup$L)) { # remove the ties from id=: tune_lambdas() sets all ties
    new_setup$L <- NULL
    new_setup$sp <- new_setup$lsp0 <- setNames(rep(0, length(new_setup$S)), seq_along(new_setup$S))
    new_setup$sp[] <- -1
  }
  new_setup
}

get_term_columns <- function(name) {
  if (!is_smooth[name]) return(which(setup$assign == match(name, labels(setup$pterms))))
  smooth <- setup$smooth[[match(name, term_names[is_smooth])]]
  smooth$first.para:smooth$last.para
}

# The unpenalized columns: `terms` for the smooth and matrix terms, `parametric` for the others.
get_unpenalized_columns <- function() {
  null_columns <- lapply(term_names, function(name) {
    x <- setup$X[, get_term_columns(name), drop = FALSE]
    if (!is_penalized[name]) return(x)
    if (!is_smooth[name]) return(x[, Reduce("+", get_penalty_diagonals(name)) == 0, drop = FALSE])
    smooth <- setup$smooth[[match(name, term_names[is_smooth])]]
    total <- Reduce("+", lapply(smooth$S, function(penalty) penalty / norm(penalty)))
    null <- ncol(x) + 1 - seq_len(get_numbers(name, "null"))
    x %*% eigen(total, symmetric = TRUE)$vectors[, null, drop = FALSE]
  })
  parametric_columns <- setdiff(seq_len(ncol(setup$X)), unlist(lapply(term_names, get_term_columns)))
  list(terms = do.call(cbind, c(list(matrix(0, n, 0)), null_columns)), parametric = setup$X[, parametric_columns, drop = FALSE])
}

prepare_model <- function() {
  setup <<- build_setup(parametric)
  record_value("formula", paste(deparse(formula), collapse = ""))
  factorize <- function(null, tol) qr(cbind(null$terms, null$parametric) * sqrt(data$prior_weight), tol)
  null <- get_unpenalized_columns()
  if (with(factorize(null, 1e-4), rank < ncol(qr))) {
    # mgcv's REML counts aliased columns, and its GCV drops nearly collinear ones. An orthonormal
    # basis of the independent parametric columns gives the same model, and avoids both problems.
    independent <- with(factorize(null, 1e-11), pivot[seq_len(rank)]) - ncol(null$terms)
    data$parametric <<- qr.Q(qr(null$parametric[, independent[independent > 0], drop = FALSE], tol = 0))
    setup <<- build_setup(c(0, if (any(independent > 0)) quote(parametric)))
    record_value("recoded", 1)
    if (qr(null$terms, 1e-11)$rank < ncol(null$terms)) record_value("terms_overlap", 1)
  }
  log_determinant <- with(factorize(get_unpenalized_columns(), 1e-11), 2 * sum(log(abs(diag(qr)[seq_len(rank)]))))
  coding_constant <<- (get_numbers("null_log_determinant") - log_determinant) / 2
  record_value("coding_constant", coding_constant)

  # mgcv lists the penalties of paraPen before those of smooths. It divides each smooth's S by
  # S.scale. `units` is the remaining factor: multipen rescales x to [0, 1], and mgcv scales a tensor's margins.
  penalized_terms <- term_names[is_penalized][order(is_smooth[is_penalized])]
  lambda_indices <<- as.numeric(unlist(lapply(penalized_terms, get_numbers, "lambda")))
  sp_per_lambda <<- rep(1, length(lambda))
  for (name in term_names[is_smooth & is_penalized]) {
    scales <- setup$smooth[[match(name, term_names[is_smooth])]]$S.scale
    indices <- get_numbers(name, "lambda")
    sp_per_lambda[indices] <<- c(scales, 1)[seq_along(indices)] * get_numbers(name, "units")
  }
  record_value("sp_per_lambda", sp_per_lambda)
}

# Fit to `rows` by giving the other rows zero weight, so that every fit shares the bases.
fit_at <- function(lambda, rows = seq_len(n), row_count = length(rows)) {
  setup$w <- data$prior_weight * tabulate(rows, n)
  sp <- (row_count * lambda * sp_per_lambda)[lambda_indices]
  # At fixed sp the method changes only the solver. GCV's is inaccurate if penalties differ greatly.
  # A constant response has no scale to estimate, so its scale is fixed at 1.
  scale <- as.numeric(is_linear && sd(data$y - data$total_offset) == 0)
  gam(G = setup, sp = if (length(sp)) sp, method = "REML", scale = scale)
}

# mgcv's parametric coefficients and standard errors, converted to multipen's coding of those terms.
compute_parametric_table <- function(coefficients, covariance) {
  coded <- get_matrix("coded")
  if (!ncol(coded)) return(NULL)
  effects <- setup$X
  for (name in term_names) {
    effects[, get_term_columns(name)] <- if (is_smooth[name]) 0 else rep(-get_numbers(name, "shift"), each = n)
  }
  map <- qr.coef(qr(coded, tol = 0), cbind(effects, 1))
  coefficient_map <- map[, -ncol(map), drop = FALSE]
  list(params = map %*% c(coefficients, y_center), bse = sqrt(rowSums((coefficient_map %*% covariance) * coefficient_map)))
}

summarize_fit <- function(lambda) {
  full_fit <- fit_at(lambda)
  fold_fits <- lapply(folds, function(fold) fit_at(lambda, fold$training))
  family <- make_family()
  compute_losses <- function(fitted) family$dev.resids(data$y, fitted, data$prior_weight)
  value <- switch(criterion,
    reml = full_fit$gcv.ubre + coding_constant,
    gcv = with(full_fit, if (scale.estimated) n * deviance / (n - sum(edf))^2 else (deviance + 2 * sum(edf)) / n - 1),
    loo = with(fit_at(lambda, row_count = n - 1), {
      if (max(hat) > 1 - 1e-9 || !is_linear) NA else mean(compute_losses(fitted.values) / (1 - hat)^2)
    }),
    mean(unlist(Map(function(fit, fold) compute_losses(fitted(fit))[fold$held_out], fold_fits, folds)))
  )

  final <- get_strings("final")
  fits <- if (final == "refit") list(full_fit) else fold_fits
  average_field <- function(field) Reduce("+", lapply(fits, "[[", field)) / length(fits)
  fitted <- family$linkinv(average_field("linear.predictors"))
  edf <- average_field("edf")
  # mgcv's own estimate of the scale would count the rows of zero weight.
  training_rows <- if (final == "train") folds[[1]]$training else seq_len(n)
  scale <- full_fit$sig2
  if (final != "refit" && full_fit$scale.estimated) { # Pearson's, with Fletcher's correction
    error <- (data$y - fitted) / family$variance(fitted)
    skew <- max(mean((full_fit$family$dvar(fitted) * error)[training_rows]), -0.9)
    scale <- sum((data$prior_weight * error * (data$y - fitted))[training_rows]) / (length(training_rows) - sum(edf)) / (1 + skew)
  }
  covariance <- fits[[1]]$Vp * if (final == "refit") 1 else scale / fits[[1]]$sig2
  variance <- rowSums((setup$X %*% covariance) * setup$X)
  list(
    lambda = lambda, parameter = parameter, criterion = value, fitted = fitted + y_center, se = sqrt(pmax(variance, 0)), scale = scale,
    edf = vapply(term_names, function(name) sum(edf[get_term_columns(name)]), 0), edf_total = sum(edf)
  ) |> c(compute_parametric_table(average_field("coefficients"), covariance))
}

tune_lambdas <- function(tie, lambda) {
  method <- c(reml = "REML", gcv = "GCV.Cp", loo = "NCV")[[criterion]]
  unit <- ((n - (criterion == "loo")) * sp_per_lambda)[lambda_indices]
  tie <- tie[lambda_indices]
  if (is_estimated) setup <- build_setup(parametric_terms, make_family(free = TRUE))
  if (any(tie == 0) || anyDuplicated(tie)) {
    # Ties and fixed values, as mgcv's map log(sp) = L rho + lsp0.
    setup$L <- 1 * outer(tie, unique(tie[tie > 0]), "==")
    setup$lsp0 <- log(unit * lambda[lambda_indices])
    for (group in unique(tie[tie > 0])) {
      setup$lsp0[tie == group] <- log(unit[tie == group]) - mean(log(unit[tie == group]))
    }
    setup$sp <- setNames(rep(-1, ncol(setup$L)), seq_len(ncol(setup$L)))
  }
  tuned <- gam(G = setup, method = method)
  if (is_estimated) {
    parameter <<- tuned$family$getTheta(TRUE)
    setup <<- build_setup(parametric_terms)
  }
  sp <- if (is.null(setup$L)) tuned$sp else exp(setup$L %*% log(tuned$sp) + setup$lsp0)
  replace(lambda, lambda_indices, sp / unit)
}

# mgcv has no bounds. Fix each out-of-bounds lambda at its bound, and tune the others again.
tune_within_bounds <- function(tie = get_numbers("tie")) {
  while (any(tie > 0)) {
    tuned_lambda <- tune_lambdas(tie, lambda)
    lambda <- ifelse(tie > 0, pmin(pmax(tuned_lambda, get_numbers("least")), get_numbers("most")), lambda)
    is_clipped <- tie > 0 & lambda != tuned_lambda
    if (!any(is_clipped)) break
    tie[is_clipped] <- 0
  }
  lambda
}

# Without a criterion, only the conversion between lambda and sp is computed.
has_fixed_fit <- run_stage("fixed", {
  prepare_model()
  if (length(criterion)) summarize_fit(lambda)
})
if (has_fixed_fit && any(get_numbers("tune") == 1)) run_stage("tuned", summarize_fit(tune_within_bounds()))
write_output()
