package testbed

import "github.com/host-authority/host-authority/internal/dev/expect"

// Patience is expect.Patience.
const Patience = expect.Patience

// Eventually is expect.Eventually.
var Eventually = expect.Eventually
