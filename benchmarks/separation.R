# Print mgcv's training deviance and its test probabilities.
# Arguments: a CSV file, the number of training rows at its start, and the formula.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
training_rows <- seq_len(as.integer(arguments[2]))
fit <- suppressWarnings(gam(as.formula(arguments[3]), binomial, data[training_rows, ], method = "REML"))
cat(sprintf("%.17g", c(deviance(fit), predict(fit, data[-training_rows, ], type = "response"))), "\n")
