package late

import (
	"testing"

	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/workflow"
)

func TestATopicNamesNoPlaceOrCarHoweverItIsWritten(t *testing.T) {
	const home = "Lindenallee 4, 10115 Berlin"
	for _, c := range []struct {
		title, location, alias string
		isHidden               bool
	}{
		{"Meet at Mill Rd", "9 Mill Rd, Elgin", "Red", true},
		{"Back to Berlin", "9 Mill Rd, Elgin", "Red", true},
		{"Lunch|Elgin", "9 Mill Rd, Elgin", "Red", true},
		{"📍Elgin", "9 Mill Rd, Elgin", "Red", true},
		{"Lunch in Elgin", "9 Mill Rd, \u200eElgin", "Red", true},
		{"Cafe Luna", "Cafe Luna (upstairs); Elgin", "Red", true},
		{"Keys, 350 5th Avenue", "", "Red", true},
		{"Keys, 12 O'Connell Street", "", "Red", true},
		{"Keys, 3 Elm Court", "", "Red", true},
		{"渋谷で昼食", "渋谷", "Red", true},
		{"Sell Red🚗", "", "Red", true},
		{"Redの点検", "", "Red", true},
		{"Sell Red", "", "Red 🚗", true},
		{"Sell 🚗", "", "🚗", true},
		{"Redesign", "9 Mill Rd, Elgin", "Red", false},
		{"Q3 budget: 2 options", "9 Mill Rd, Elgin", "🚗", false},
	} {
		var car workflow.Car
		car.Alias = c.alias
		topic := withoutCars(topicOf(google.Event{Title: c.title, Location: c.location}, home), []workflow.Car{car})
		if (topic == plainTopic) != c.isHidden {
			t.Errorf("%+v has the topic %s", c, topic)
		}
	}
}
