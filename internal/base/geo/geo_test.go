package geo

import (
	"math"
	"testing"
)

func TestMetersTo(t *testing.T) {
	for _, c := range []struct {
		from, to Position
		km       float64
	}{
		{Position{0, 10}, Position{90, 10}, 10007.5},      // a quarter of a meridian
		{Position{60, 179.5}, Position{60, -179.5}, 55.6}, // half a degree of the equator
		{Position{30, 40}, Position{-30, -140}, 20015.1},
	} {
		if got := c.from.MetersTo(c.to) / 1000; math.Abs(got-c.km) > 0.1 {
			t.Errorf("%v to %v: got %.1f km, want %v", c.from, c.to, got, c.km)
		}
	}
}
