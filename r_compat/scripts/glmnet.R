# glmnet --------------------------------------------------------------------------------------
# Fits the model at multipen's lambdas, with a penalty factor for each column.

load_package("glmnet", "5.0")

family <- if (is_linear) gaussian() else get(get_strings("family"))()
offset <- columns$total_offset
y <- columns$y - is_linear * offset
weights <- columns$prior_weight
center_columns <- function(x, w) sweep(x, 2, colSums(x * w) / sum(w))
compute_std <- function(x, w) sqrt(colSums(center_columns(x, w)^2 * w) / sum(w))

# Columns are standardised once, over all the rows, and every fold reuses that.
x <- center_columns(get_matrix("x"), weights)
column_std <- compute_std(x, weights)
column_std[column_std == 0] <- 1
x <- sweep(x, 2, column_std, "/")
unit <- ifelse(get_numbers("standardized") == 1, 1, column_std)
l1 <- get_numbers("absolute_lambda") / unit
l2 <- get_numbers("square_lambda") / unit^2
clip_limit <- get_numbers("clip") * unit
zero_group <- get_numbers("zero_group")
is_included <- zero_group == 0

control <- list(control = list(thresh = 1e-24, maxit = 1e7))

# Minimise sum(w (y - x b)^2) / (2 row_count) + sum(l1 |b| + l2 b^2 / 2).
fit_glmnet <- function(x, y, w, row_count, l1, l2, intercept, offset = NULL) {
  # glmnet scales the weights to a mean of 1, and divides its ridge part by y's standard deviation.
  y_std <- if (is_linear) sqrt(weighted.mean((y - intercept * weighted.mean(y, w))^2, w)) else 1
  factors <- (l1 + l2 * y_std) * row_count / sum(w)
  alphas <- (l1 / (l1 + l2 * y_std))[factors > 0]
  alpha <- if (length(alphas)) alphas[1] else 1
  if (any(abs(alphas - alpha) > 1e-12)) {
    # The columns differ in alpha, so express each ridge part as an augmented data row.
    ridge_rows <- diag(sqrt(row_count * l2), ncol(x))[l2 > 0, , drop = FALSE]
    rows <- rbind(center_columns(x, w) * sqrt(w), ridge_rows)
    response <- c((y - weighted.mean(y, w)) * sqrt(w), numeric(nrow(ridge_rows)))
    fit <- fit_glmnet(rows, response, rep(1, nrow(rows)), row_count, l1, 0 * l2, FALSE)
    return(modifyList(fit, list(augmented = 1)))
  }
  # glmnet needs two columns, ignores a constant one, and rescales the factors to a mean of 1.
  factors <- c(factors, 1e-300 + mean(factors), 1e-300 + mean(factors))
  x <- cbind(x, 0, 0)
  result <- list(beta = numeric(ncol(x) - 2), alpha = alpha, lambda = mean(factors), augmented = 0)
  if (y_std == 0 || all(x == rep(x[1, ], each = nrow(x)))) return(result)
  fit <- do.call(glmnet, c(control, list(
    x = x, y = if (family$family == "binomial") cbind(1 - y, y) else y, family = family$family,
    offset = offset, weights = w, alpha = alpha, lambda = mean(factors), penalty.factor = factors,
    standardize = FALSE, intercept = intercept
  )))
  if (fit$jerr != 0) stop(sprintf("no convergence (jerr = %d)", fit$jerr))
  modifyList(result, list(beta = fit$beta[seq_len(ncol(x) - 2), 1], intercept = fit$a0))
}

fit_rows <- function(rows) {
  w <- weights[rows]
  x_rows <- x[rows, , drop = FALSE]
  fit <- fit_glmnet(x_rows[, is_included, drop = FALSE], y[rows], w, length(rows), l1[is_included], l2[is_included], TRUE, if (!is_linear) offset[rows])
  beta <- replace(numeric(ncol(x)), is_included, fit$beta)
  intercept <- if (is_linear) weighted.mean(y[rows] - x_rows %*% beta, w) else fit$intercept
  predict_mean <- function(beta) drop(family$linkinv(intercept + x %*% beta + offset))
  correlations <- drop(crossprod(x_rows, w * (columns$y - predict_mean(beta))[rows])) / length(rows)
  # The coefficients are unique if the columns that may be non-zero, and have no ridge, have full rank.
  may_be_active <- is_included & l2 == 0 & abs(correlations) >= l1 * (1 - 1e-6)
  fit$unique <- qr(center_columns(x_rows[, may_be_active, drop = FALSE], w))$rank == sum(may_be_active)
  fit$beta <- pmin(pmax(beta, -clip_limit), clip_limit)
  c(fit, list(fitted = predict_mean(fit$beta), correlations = correlations))
}

run_stage("fixed", {
  fit <- fit_rows(seq_len(n))
  violations <- pmax(abs(fit$correlations) - l1, 0) * unit / get_numbers("norm_lambda")
  group_norms <- sqrt(vapply(split(violations[!is_included]^2, zero_group[!is_included]), sum, 0))
  c(fit[c("alpha", "lambda", "augmented", "unique")], list(
    coefficients = fit$beta / column_std, fitted = fit$fitted,
    excess = max(group_norms - 1, 0)
  ))
})
if (get_numbers("judge") == 1) run_stage("folds", {
  fits <- lapply(folds, function(fold) fit_rows(fold$training))
  losses <- Map(function(fit, fold) family$dev.resids(columns$y, fit$fitted, weights)[fold$held_out], fits, folds)
  list(loss = mean(unlist(losses)), unique = all(sapply(fits, "[[", "unique")))
})
write_output()
