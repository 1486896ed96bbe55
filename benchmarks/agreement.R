# Fit each numbered model in a directory with mgcv, and write the results for agreement.py.
# Usage: Rscript agreement.R DIRECTORY COUNT

suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
for (model_index in seq_len(as.integer(arguments[2]))) {
  path <- file.path(arguments[1], model_index)
  model <- readLines(paste0(path, ".txt"))
  data <- transform(read.csv(paste0(path, ".csv"), stringsAsFactors = TRUE), rank = ordered(rank))
  fit_model <- function(...) {
    gam(as.formula(model[1]), eval(str2lang(model[2])), data, weights = w, select = model[4] == "True", ...)
  }
  results <- tryCatch(suppressWarnings({
    fit <- fit_model(method = model[3])
    exact_criterion <- fit$gcv.ubre
    if (model[2] == "gaussian()" && model[3] != "REML" && length(fit$sp)) {
      # mgcv's GCV solver loses precision in a small penalty when another is very large. Its REML
      # solver does not, so a REML fit at the same sp gives the exact GCV value.
      exact_criterion <- with(fit_model(method = "REML", sp = fit$sp), nrow(data) * deviance / (nrow(data) - sum(edf))^2)
    }
    c(sum(fit$edf), fit$gcv.ubre, exact_criterion, summary(fit)$s.pv, fitted(fit), predict(fit, se.fit = TRUE)$se.fit)
  }), error = function(e) numeric())
  writeBin(unname(results), paste0(path, ".fit"))
}
