package simulator

import (
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Every object that Tessie serves has the member MarkerField, with the value
// Marker. It stands for a field that Tessie may add one day, which a positive
// projection must drop. The gateway's own answers hold Marker too.
const (
	MarkerField = "x_unlisted"
	Marker      = "unlisted-7c41e9d2"
)

// Values that occur nowhere by chance, so that a leak can be searched for.
//
//nolint:gosec // the tokens are made up
const (
	carToken       = "car-9d27f4b81e6a"
	carSecondToken = "car-03b5c8e7a2f1"
	backseatToken  = "seat-6a1f0d94c7e3"

	latitude       = "47.6193827"
	longitude      = "-122.3481596"
	address        = "4821 Quillfeather Lane, Marrowby"
	town           = "Marrowby Vale"
	savedPlace     = "Quillfeather Cottage"
	routeLatitude  = "47.5372914"
	routeLongitude = "-122.2918473"
	routeAddress   = "77 Tarnwick Quay, Oxlode"
	routePlace     = "Tarnwick Boathouse"
	routeMiles     = "13.7291846"
	routeMinutes   = "21.4837261"
	station        = "Marrowby Harbour Radio"
	song           = "Tides of Oxlode"
)

// Locations lists values that say where a car is, was or is going. Only an
// owner may be shown them, and no log may hold them.
func (*Simulator) Locations() []string {
	return []string{
		latitude, longitude, address, savedPlace, routeLatitude, routeLongitude,
		routeAddress, routePlace, routeMiles, routeMinutes, station, song, town,
	}
}

// values stand in for a template's $names. A []byte is JSON already.
type values map[string]any

// fill makes compact JSON of a template, with the marker in each of its objects.
func fill(template string, with values) []byte {
	template = strings.ReplaceAll(template, "\n", "")
	template = strings.ReplaceAll(template, "{", `{"`+MarkerField+`":"`+Marker+`",`)
	return []byte(os.Expand(template, func(name string) string {
		encoded, isJSON := with[name].([]byte)
		if !isJSON {
			encoded, _ = json.Marshal(with[name], jsontext.AllowInvalidUTF8(true)) // only plain values come here
		}
		return string(encoded)
	}))
}

var readBodies = map[string]string{
	"status": `{"status":$status}`,
	"location": `{"latitude":` + latitude + `,"longitude":` + longitude + `,"address":"` + address + `",
"saved_location":"` + savedPlace + `"}`,
	// Tessie documents no coordinates here; they stand for a field it might add.
	"battery": `{"timestamp":$seconds,"battery_level":$battery,"battery_range":198.42,"ideal_battery_range":221.7,
"phantom_drain_percent":0.8,"energy_remaining":47.9,"lifetime_energy_used":8214.3,"pack_current":-0.4,
"pack_voltage":371.6,"module_temp_min":17.5,"module_temp_max":19,"latitude":` + latitude + `,
"longitude":` + longitude + `}`,
	"battery_health": `{"result":{"max_range":309.8,"max_ideal_range":346.1,"capacity":74.6}}`,
	"states": `{"results":[{"id":7100000001,"timestamp":$seconds,"state":"online","charging_state":"Stopped",
"shift_state":"P","battery_level":$battery,"latitude":` + latitude + `,"longitude":` + longitude + `,"elevation":212,
"odometer":20418.6,"locked":1}]}`,
	"tire_pressure": `{"front_left":2.85,"front_right":2.875,"rear_left":2.9,"rear_right":2.35,
"front_left_status":"normal","front_right_status":"normal","rear_left_status":"normal","rear_right_status":"low",
"timestamp":$seconds}`,
	"firmware_alerts": `{"results":[{"timestamp":1704103200,"name":"VCFRONT_a361_washerFluidLow",
"description":"Washer fluid is low","recent_fleet_count":412},{"timestamp":1704016800,"name":"UI_a020",
"description":null,"recent_fleet_count":7}]}`,
	"consumption_since_charge": `{"last_charge_at":1704049200,"distance_driven":41.3,"battery_percent_used":16,
"battery_percent_used_by_driving":14,"rated_range_used":49.6,"rated_range_used_by_driving":43.4,
"ideal_range_used":55.4,"ideal_range_used_by_driving":48.5,"energy_used":11.9,"energy_used_by_driving":10.4}`,
	"last_idle_state": `{"result":{"timestamp":1704075660,"battery_level":66,"usable_battery_level":65,
"battery_range":204.6,"est_battery_range":187.2,"ideal_battery_range":228.6}}`,
	"weather": `{"location":"` + town + `","condition":"Clouds","temperature":8.5,"feels_like":6.9,"humidity":81,
"visibility":10000,"pressure":1017,"sunrise":1704124620,"sunset":1704155280,"cloudiness":75,"wind_speed":3.1,
"wind_direction":200}`,
	"drivers": `{"results":[{"my_tesla_unique_id":58213467,"user_id":9200000000000017,"user_id_s":"9200000000000017",
"driver_first_name":"Second","driver_last_name":"Driver","granular_access":{"hide_private":false},
"active_pubkeys":["04c1d7e95b3a"],"public_key":"04c1d7e95b3a"}]}`,
}

const driveRow = `{"id":$id,"started_at":$start,"ended_at":$end,"starting_location":"` + address + `",
"starting_saved_location":"` + savedPlace + `","starting_latitude":` + latitude + `,
"starting_longitude":` + longitude + `,
"ending_location":"` + routeAddress + `","ending_saved_location":"` + routePlace + `",
"ending_latitude":` + routeLatitude + `,"ending_longitude":` + routeLongitude + `,
"starting_battery":71,"ending_battery":66,"average_inside_temperature":20.8,"average_outside_temperature":9.4,
"average_speed":39,"max_speed":63,"rated_range_used":14.9,"odometer_distance":13.75,"autopilot_distance":null,
"energy_used":3.47,"tag":$tag}`

const chargeRow = `{"id":$id,"started_at":$start,"ended_at":$end,"location":"` + routeAddress + `",
"saved_location":"` + routePlace + `","latitude":` + routeLatitude + `,"longitude":` + routeLongitude + `,
"is_supercharger":true,"odometer":28403.55,"energy_added":31.2,"energy_used":32.9,"miles_added":129,
"miles_added_ideal":144,"starting_battery":29,"ending_battery":71,"cost":13.82}`

const idleRow = `{"id":$id,"started_at":$start,"ended_at":$end,"location":"` + address + `",
"saved_location":"` + savedPlace + `","latitude":` + latitude + `,"longitude":` + longitude + `,
"starting_battery":66,"ending_battery":65,"rated_range_used":2.1,"climate_fraction":0,"sentry_fraction":1,
"energy_used":0.52}`

const listRow = `{"vin":$vin,"is_active":$active,"is_archived_manually":$archived,"last_charge_created_at":null,
"last_charge_updated_at":null,"last_drive_created_at":null,"last_drive_updated_at":null,"last_idle_created_at":null,
"last_idle_updated_at":null,"last_state":$state}`

const stateBody = `{"id":$id,"id_s":$id_s,"user_id":9200000000000011,"vehicle_id":$vehicle_id,"vin":$vin,
"display_name":$name,"access_type":$access,"state":$state,"color":null,"in_service":false,"api_version":78,
"granular_access":{"hide_private":false},"calendar_enabled":true,"ble_autopair_enrolled":false,
"tokens":["` + carToken + `","` + carSecondToken + `"],"backseat_token":"` + backseatToken + `",
"backseat_token_updated_at":1704020400,"charge_state":` + chargeState + `,"climate_state":` + climateState + `,
"drive_state":` + driveState + `,
"gui_settings":` + guiSettings + `,"vehicle_config":` + vehicleConfig + `,"vehicle_state":` + vehicleState + `}`

const chargeState = `{"timestamp":$ms,"charging_state":$charging_state,"battery_level":$battery,
"usable_battery_level":$battery,"battery_range":198.42,"est_battery_range":181.55,"ideal_battery_range":221.7,
"battery_heater_on":false,"charge_limit_soc":$charge_limit,"charge_limit_soc_min":50,"charge_limit_soc_max":100,
"charge_limit_soc_std":80,"charge_amps":24,"charge_current_request":$charge_current_request,
"charge_current_request_max":48,"charge_enable_request":false,"user_charge_enable_request":null,
"charge_energy_added":9.12,"charge_miles_added_ideal":42.5,"charge_miles_added_rated":38,"charge_rate":0,
"minutes_to_full_charge":0,"time_to_full_charge":0,"max_range_charge_counter":0,"not_enough_power_to_heat":null,
"charge_port_door_open":$charge_port_door_open,"charge_port_latch":$charge_port_latch,"charge_port_color":"Blue",
"charge_port_cold_weather_mode":false,"charger_actual_current":0,"charger_phases":1,"charger_pilot_current":48,
"charger_power":0,"charger_voltage":241,"conn_charge_cable":"SAE","fast_charger_present":false,
"fast_charger_brand":"<invalid>","fast_charger_type":"<invalid>","trip_charging":false,
"supercharger_session_trip_planner":false,"off_peak_charging_enabled":$off_peak_charging_enabled,
"off_peak_charging_times":$off_peak_charging_times,"off_peak_hours_end_time":$off_peak_hours_end_time,
"preconditioning_enabled":$preconditioning_enabled,"preconditioning_times":$preconditioning_times,
"scheduled_charging_mode":$scheduled_charging_mode,"scheduled_charging_pending":true,
"scheduled_charging_start_time":1704099600,"scheduled_charging_start_time_app":60,
"scheduled_charging_start_time_minutes":$scheduled_charging_start_time_minutes,"scheduled_departure_time":1704123900,
"scheduled_departure_time_minutes":$scheduled_departure_time_minutes}`

const climateState = `{"timestamp":$ms,"is_climate_on":$climate_on,"is_auto_conditioning_on":$climate_on,
"is_preconditioning":false,"driver_temp_setting":$temperature,"passenger_temp_setting":$temperature,
"min_avail_temp":15,"max_avail_temp":28,"inside_temp":14.2,"outside_temp":8.5,"left_temp_direction":412,
"right_temp_direction":412,"fan_status":0,"hvac_auto_request":"On","climate_keeper_mode":$climate_keeper_mode,
"remote_heater_control_enabled":false,"defrost_mode":$defrost_mode,"is_front_defroster_on":false,
"is_rear_defroster_on":false,"side_mirror_heaters":false,"wiper_blade_heater":false,"battery_heater":false,
"battery_heater_no_power":null,"allow_cabin_overheat_protection":true,
"cabin_overheat_protection":$cabin_overheat_protection,"cabin_overheat_protection_actively_cooling":false,
"cop_activation_temperature":$cop_activation_temperature,"supports_fan_only_cabin_overheat_protection":true,
"auto_seat_climate_left":false,"auto_seat_climate_right":false,"seat_fan_front_left":$seat_fan_front_left,
"seat_fan_front_right":$seat_fan_front_right,"seat_heater_left":$seat_heater_left,
"seat_heater_right":$seat_heater_right,"seat_heater_rear_left":$seat_heater_rear_left,
"seat_heater_rear_center":$seat_heater_rear_center,"seat_heater_rear_right":$seat_heater_rear_right,
"auto_steering_wheel_heat":false,"steering_wheel_heat_level":0,"bioweapon_mode":$bioweapon_mode,
"steering_wheel_heater":$steering_wheel_heater}`

const driveState = `{"timestamp":$ms,"latitude":` + latitude + `,"longitude":` + longitude + `,"heading":287,
"gps_as_of":1704075655,"native_latitude":` + latitude + `,"native_longitude":` + longitude + `,
"native_location_supported":1,"native_type":"wgs","power":0,"shift_state":null,"speed":null,
"active_route_destination":"` + routePlace + `","active_route_latitude":` + routeLatitude + `,
"active_route_longitude":` + routeLongitude + `,
"active_route_miles_to_arrival":` + routeMiles + `,"active_route_minutes_to_arrival":` + routeMinutes + `,
"active_route_energy_at_arrival":59,"active_route_traffic_minutes_delay":2}`

const guiSettings = `{"timestamp":$ms,"gui_24_hour_time":true,"gui_charge_rate_units":"mi/hr",
"gui_distance_units":"mi/hr","gui_range_display":"Rated","gui_temperature_units":"F","gui_tirepressure_units":"Bar",
"show_range_units":true}`

const vehicleConfig = `{"timestamp":$ms,"car_type":"model3","car_special_type":"base","trim_badging":"74d",
"badge_version":0,"use_range_badging":true,"efficiency_package":"M32024","performance_package":"Base",
"rear_drive_unit":"PM228MOSFET","can_accept_navigation_requests":true,"can_actuate_trunks":true,
"has_seat_cooling":false,"motorized_charge_port":true,"has_air_suspension":false,"has_ludicrous_mode":false,
"driver_assist":"TeslaAP4","key_version":2,"plg":true,"pws":true,"utc_offset":-28800,"eu_vehicle":false,"rhd":false,
"ece_restrictions":false,"charge_port_type":"US","aux_park_lamps":"NaPremium","exterior_color":"UltraRed",
"exterior_trim":"Black","exterior_trim_override":"","paint_color_override":"","headlamp_type":"Premium",
"interior_trim_type":"Black2","roof_color":"RoofColorGlass","spoiler_type":"None","sun_roof_installed":null,
"wheel_type":"Glider18","seat_type":null,"rear_seat_heaters":1,"rear_seat_type":0,"third_row_seats":"None",
"cop_user_set_temp_supported":true,"dashcam_clip_save_supported":true,"default_charge_to_max":false,
"supports_qr_pairing":false,"webcam_supported":true,"webcam_selfie_supported":true}`

const vehicleState = `{"timestamp":$ms,"vehicle_name":$name,"locked":$locked,"api_version":78,
"car_version":"2024.44.25 6e0b3d1f72ac","odometer":28417.306219,"df":0,"dr":0,"pf":0,"pr":0,"ft":$ft,"rt":$rt,
"fd_window":$windows,"fp_window":$windows,"rd_window":$windows,"rp_window":$windows,"sun_roof_state":$sun_roof_state,
"homelink_nearby":true,"homelink_device_count":1,"is_user_present":false,"smart_summon_available":true,
"connection_status":"wifi","media_info":{"audio_volume":3.6667,"audio_volume_increment":0.333333,
"audio_volume_max":10.333333,"media_playback_status":"Paused","now_playing_album":"","now_playing_artist":"",
"now_playing_duration":214000,"now_playing_elapsed":61000,"now_playing_source":"FM",
"now_playing_station":"` + station + `","now_playing_title":"` + song + `"},
"media_state":{"remote_control_enabled":true},"autopark_state_v2":"ready","calendar_supported":true,
"parsed_calendar_supported":true,"center_display_state":0,"dashcam_clip_save_available":false,
"dashcam_state":"Unavailable","feature_bitmask":"fbdffbff,187f","notifications_supported":true,"remote_start":false,
"remote_start_enabled":true,"remote_start_supported":true,"santa_mode":0,"sentry_mode":$sentry_mode,
"sentry_mode_available":true,"service_mode":false,"service_mode_plus":false,"software_update":{"download_perc":0,
"expected_duration_sec":1500,"install_perc":1,"status":$update,"version":" "},"speed_limit_mode":{"active":false,
"current_limit_mph":$current_limit_mph,"max_limit_mph":120,"min_limit_mph":50,"pin_code_set":false},
"tpms_pressure_fl":2.85,"tpms_pressure_fr":2.875,"tpms_pressure_rl":2.9,"tpms_pressure_rr":2.35,
"tpms_rcp_front_value":2.9,"tpms_rcp_rear_value":2.9,"tpms_hard_warning_fl":false,"tpms_hard_warning_fr":false,
"tpms_hard_warning_rl":false,"tpms_hard_warning_rr":false,"tpms_soft_warning_fl":false,"tpms_soft_warning_fr":false,
"tpms_soft_warning_rl":false,"tpms_soft_warning_rr":true,"tpms_last_seen_pressure_time_fl":1704075640,
"tpms_last_seen_pressure_time_fr":1704075641,"tpms_last_seen_pressure_time_rl":1704075640,
"tpms_last_seen_pressure_time_rr":1704075643,"valet_mode":false,"valet_pin_needed":true,
"vehicle_self_test_progress":0,"vehicle_self_test_requested":false,"webcam_available":true}`

// newSettings is how the fields start that commands change and Car does not have.
func newSettings() values {
	return values{
		"charge_current_request": 24, "charge_port_door_open": true, "charge_port_latch": "Engaged",
		"off_peak_charging_enabled": true, "off_peak_charging_times": "weekdays", "off_peak_hours_end_time": 360,
		"preconditioning_enabled": true, "preconditioning_times": "weekdays",
		"scheduled_charging_mode": "DepartBy", "scheduled_charging_start_time_minutes": 60,
		"scheduled_departure_time_minutes": 465, "climate_keeper_mode": "off", "defrost_mode": 0,
		"cabin_overheat_protection": "FanOnly", "cop_activation_temperature": "Medium", "seat_fan_front_left": 0,
		"seat_fan_front_right": 0, "seat_heater_left": 1, "seat_heater_right": 0, "seat_heater_rear_left": 0,
		"seat_heater_rear_center": 0, "seat_heater_rear_right": 0, "steering_wheel_heater": false, "ft": 0,
		"rt": 0, "sentry_mode": false, "current_limit_mph": 85, "windows": 0, "update": "",
		"bioweapon_mode": false, "sun_roof_state": "closed",
	}
}
