//! `cudarecord`, and the pad `encoded` that feeds it. ffmpeg makes the footage and plays the files.

mod clips;
mod encoded;
mod mishaps;
mod rig;

use self::clips::*;
use self::encoded::*;
use self::mishaps::*;
use self::rig::has_ffmpeg;
use crate::support::servers::has_rtsp_server;
use crate::support::*;

trials! {
    Nothing if has_ffmpeg() && has_element("avdec_h264") => [
        encoded_is_whole_and_on_the_timeline_of_the_frames,
        nothing_is_decoded_until_the_frames_are_wanted,
        a_seek_reaches_both_pads_once,
        another_codec_costs_one_warning_and_no_picture,
        files_follow_one_another_with_no_frame_lost,
        a_looping_file_goes_on_in_one_clip,
        a_clip_lies_around_its_events_and_has_their_lines,
        a_file_waits_for_the_events_of_its_own_frames,
        a_track_that_moves_in_a_zone_extends_a_clip,
        the_signal_triggers_a_clip,
        a_group_larger_than_the_buffer_costs_one_warning,
        a_change_of_size_parameters_or_codec_starts_a_file,
        a_seek_finishes_the_file_and_starts_another,
        any_name_stays_in_the_folder_and_nothing_is_overwritten,
        mistakes_are_named,
        every_file_plays_after_a_kill,
        a_missing_disk_costs_one_warning_and_recording_resumes,
        a_full_disk_costs_one_warning_and_the_files_play,
        a_slow_disk_holds_up_no_camera,
        snapshots_share_a_file,
        parameter_sets_that_come_alone_are_no_frame,
    ],
    Nothing if has_ffmpeg() && has_rtsp_server() => [
        sinks_on_encoded_hold_up_neither_the_start_nor_the_frames,
        frames_that_share_an_rtp_timestamp_each_have_a_time,
        a_camera_that_returns_starts_a_file_and_one_that_leaves_ends_it,
    ],
}
