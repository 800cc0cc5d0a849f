package settings

// Direct is how the direct route leaves this host.
type Direct struct {
	// Proxy is HTTPS_PROXY, which may hold a password.
	Proxy Secret
	// CertFile is SSL_CERT_FILE.
	CertFile string
}
