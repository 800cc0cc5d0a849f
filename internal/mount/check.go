package mount

// CheckAllowlist says why the allowlist at path cannot be used, if it cannot.
func CheckAllowlist(path string) error { return loadAllowlist(path).unusable }
