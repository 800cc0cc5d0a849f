package server_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
