
# A cross-check written by multipen. Run it with Rscript, or source it.
# It reads the _data.csv and _model.csv files in its directory, and writes _output.csv, which
# r_compat.compare_output reads.

if (getRversion() < "4.5") {
  stop(sprintf(
    "This is R %s, but the check needs 4.5 or later. Run `conda install -c conda-forge r-base r-mgcv r-glmnet`.",
    getRversion()
  ), call. = FALSE)
}

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
script <- gsub("~+~", " ", script, fixed = TRUE) # Rscript's encoding of a space
sourced <- unlist(lapply(sys.frames(), function(frame) if (is.character(frame$ofile)) frame$ofile))
directory <- c(dirname(c(tail(sourced, 1), script)), ".")
directory <- directory[file.exists(file.path(directory, sprintf("check_%s_model.csv", check)))][1]
get_csv_path <- function(kind) file.path(directory, sprintf("check_%s_%s.csv", check, kind))
if (is.na(directory)) stop("The _model.csv file was not found. Keep this script with its two CSV files, and run it with Rscript.")

columns <- read.csv(get_csv_path("data"), colClasses = "numeric", check.names = FALSE)
entries <- read.csv(get_csv_path("model"), colClasses = "character", na.strings = character())
entries <- split(entries$value, entries$key)
n <- nrow(columns)

get_strings <- function(...) as.character(entries[[paste(..., sep = ".")]])
get_numbers <- function(...) as.numeric(get_strings(...))
get_matrix <- function(name) {
  unname(as.matrix(columns[startsWith(names(columns), paste0(name, "."))]))
}

is_linear <- !length(get_strings("family")) # no family is sent for least squares

# Each fold's row indices. The training set defaults to the complement of the held-out set.
folds <- lapply(seq_len(sum(get_numbers("folds"))), function(fold) {
  held_out <- get_numbers("held_out", fold)
  training <- get_numbers("training", fold)
  list(held_out = held_out, training = if (length(training)) training else seq_len(n)[-held_out])
})

output <- list()
record_value <- function(key, value) {
  text <- if (is.character(value)) value else sprintf("%.17g", as.numeric(value))
  output[[length(output) + 1]] <<- data.frame(key = rep(key, length(text)), value = text)
}

# Record each entry of the list that `work` evaluates to, or its error. Return whether it succeeded.
run_stage <- function(stage, work) {
  result <- withCallingHandlers(
    tryCatch(work, error = function(e) list(error = conditionMessage(e))),
    warning = function(w) {
      record_value("warning", conditionMessage(w))
      invokeRestart("muffleWarning")
    }
  )
  for (key in names(result)) record_value(paste(stage, key, sep = "."), result[[key]])
  invisible(is.null(result$error))
}

load_package <- function(package, minimum_version) {
  is_installed <- suppressMessages(require(package, character.only = TRUE, quietly = TRUE))
  if (!is_installed || packageVersion(package) < minimum_version) {
    stop(sprintf(
      "R lacks the package %1$s, version %2$s or later. Run `Rscript -e 'install.packages(\"%1$s\")'`.",
      package, minimum_version
    ), call. = FALSE)
  }
  record_value(paste0("version.", package), as.character(packageVersion(package)))
}

write_output <- function() {
  record_value("finished", 1)
  write.csv(do.call(rbind, output), get_csv_path("output"), row.names = FALSE, fileEncoding = "UTF-8")
}

record_value("check", check)
record_value("outline", get_strings("outline"))
record_value("checksum", get_numbers("checksum"))
record_value("lambda", get_numbers("lambda"))
record_value("version.R", as.character(getRversion()))
